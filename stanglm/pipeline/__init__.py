"""A study of many fits, described in one TOML file."""
