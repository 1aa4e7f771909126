"""The LightningModules, their data module and their callbacks."""
