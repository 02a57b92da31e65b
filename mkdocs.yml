site_name: stanglm
site_description: Multilevel regression for Python, from lme4 formulas
# Pages are plain files, so the site can be read without a server. Its search needs one: `mkdocs serve`.
use_directory_urls: false
hooks: [docs/site_files.py]
watch: [README.md, CHANGELOG.md, examples]

theme:
  name: mkdocs
  highlightjs: false  # it would be fetched from another site
  navigation_depth: 3

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - codehilite:
      guess_lang: false
      noclasses: true

nav:
  - Home: README.md
  - Start:
      - docs/installation.md
      - docs/getting-started.md
      - Coming from R: docs/from-r.md
  - Guide:
      - docs/data.md
      - docs/formulas.md
      - docs/families.md
      - docs/priors.md
      - docs/results.md
      - docs/questions.md
      - docs/command-line.md
      - docs/limits.md
  - Examples:
      - examples/README.md
      - examples/experiment.md
      - examples/counts.md
      - examples/poststratification.md
      - examples/league-table.md
      - examples/guimmun.md
      - examples/ucbadmit.md
      - examples/sleepstudy.md
      - stanglm/datasets/README.md
  - Reference: docs/reference.md
  - Background:
      - docs/methods.md
      - docs/mathematics.md
      - docs/performance.md
      - docs/architecture.md
      - CHANGELOG.md
