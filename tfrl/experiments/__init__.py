"""Many runs: sweeps, statistics, plots and searches."""
