"""From a model to posterior draws: strategy, pilot fit, Stan program, engine and checks."""
