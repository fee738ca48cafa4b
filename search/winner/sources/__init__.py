"""Where a model comes from: a model folder, or one of a search's runs."""
