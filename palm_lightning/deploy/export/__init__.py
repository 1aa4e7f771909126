"""From a trained model to a calibrated bundle. Unlike the runtime beside it, this needs torch."""
