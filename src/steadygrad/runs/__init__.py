"""The run folder: settings, logs, checkpoints and migrations."""
