const table = document.getElementById("estimates");
const rows = [...table.tBodies[0].rows];
const searchable = rows.map(row => [...row.cells].slice(0, 3).map(cell => cell.textContent).join(" ").toLowerCase());

document.getElementById("search").addEventListener("input", event => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  rows.forEach((row, k) => (row.hidden = !words.every(word => searchable[k].includes(word))));
});

const headings = [...table.tHead.rows[0].cells];
headings.forEach((heading, column) => heading.addEventListener("click", () => {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  headings.forEach(other => (other.ariaSort = null));
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const byName = new Intl.Collator(undefined, { numeric: true }).compare;
  const byValue = (a, b) => parseFloat(a.replace("<", "")) - parseFloat(b.replace("<", ""));
  const keyed = rows.map(row => [row.cells[column].textContent.trim(), row]);
  keyed.sort(([a], [b]) => !a - !b || sign * (column < 3 ? byName : byValue)(a, b) || 0);
  table.tBodies[0].append(...keyed.map(([, row]) => row));
}));

function show(position) {
  const { low, high, trace, density } = explorer[position];
  const colours = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"];
  const y = value => 190 - 0.18 * value;
  const step = 10 ** Math.floor(Math.log10((high - low || 1) / 2));
  const gap = step * ((high - low) / step > 12 ? 5 : (high - low) / step > 6 ? 2 : 1);
  let drawing = "";
  for (let k = Math.ceil(low / gap); k * gap <= high; k++) {
    const place = y((1000 * (k * gap - low)) / (high - low || 1));
    drawing += `<line x1="84" x2="890" y1="${place}" y2="${place}" stroke="#eee"/>`;
    drawing += `<text x="80" y="${place + 4}" font-size="12" text-anchor="end">${+(k * gap).toPrecision(12)}</text>`;
  }
  trace.forEach((chain, k) => {
    const points = chain.map((value, draw) => `${85 + (620 * draw) / (chain.length - 1)},${y(value)}`);
    drawing += `<polyline points="${points}" fill="none" stroke="${colours[k % 4]}" stroke-width=".7" opacity=".7"/>`;
  });
  const outline = density.map((height, k) => `${725 + 0.16 * height},${y(10 * k + 5)}`);
  drawing += `<polygon points="725,${y(0)} ${outline} 725,${y(1000)}" fill="#0072b233" stroke="#0072b2"/>`;
  document.getElementById("draws").innerHTML = drawing;
  document.getElementById("parameter").selectedIndex = position;
  rows.forEach(row => row.classList.toggle("chosen", row.dataset.main === String(position)));
}

if (explorer.length) {
  document.getElementById("parameter").addEventListener("change", event => show(event.target.selectedIndex));
  rows.filter(row => row.dataset.main).forEach(row => row.addEventListener("click", () => show(+row.dataset.main)));
  show(0);
}
