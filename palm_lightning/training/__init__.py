"""The LightningModules, the data module, and the callbacks that make a run's folder."""
