"""The suites of `experiments.benchmark`, and their baselines."""
