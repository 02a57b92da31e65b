"""From a table and a formula to a frozen `Model`."""
