"""What a dataset is: its images, their features, splits and folds, and its folder."""
