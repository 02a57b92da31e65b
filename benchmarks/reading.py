"""`read_table` beside `pandas.read_csv`, on a million rows saved in several ways."""

import argparse
import csv
import os
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import stanglm
from benchmarks.suite import figure, header, row, seconds, simulate


def forms(data):
    """By name: a table, and how to save it."""
    rows = len(data)
    every_tenth = np.arange(rows) % 10 == 9
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(rows) % 5000, unit="h")
    return {
        "plain": (data, {}),
        "from Excel: CRLF and a byte-order mark": (data, {"lineterminator": "\r\n", "encoding": "utf-8-sig"}),
        "from R: quotes and row names": (data, {"quoting": csv.QUOTE_NONNUMERIC, "index": True}),
        "missing values": (data.assign(y=data["y"].mask(every_tenth)), {"na_rep": "NA"}),
        "a distinct label in each row": (data.assign(name=[f"s{number}" for number in range(rows)]), {}),
        "time stamps": (data.assign(time=times), {}),
        "accents": (data.assign(arm=data["arm"].map("größe {}".format)), {}),
        "IDs padded with zeros": (data.assign(g=data["g"].map("{:05}".format)), {}),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    header("File", "MB", "pandas.read_csv", "read_table", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "million.csv")
        for name, (table, options) in forms(simulate(rows, rows // 100, "gaussian", seed=32)).items():
            table.to_csv(path, **{"index": False} | options)
            os.sync()  # or the first rounds would share the cores with the write
            rounds = [[seconds(partial(read, path)) for read in (pd.read_csv, stanglm.read_table)] for _ in range(15)]
            theirs, ours = map(median, zip(*rounds))
            row(name, figure(path.stat().st_size / 1e6), figure(theirs), figure(ours), figure(ours / theirs))


if __name__ == "__main__":
    main()
