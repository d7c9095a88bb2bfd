"""What particular simulators need: Atari, EnvPool and MuJoCo."""
