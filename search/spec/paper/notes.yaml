frozen: >-
  The authors' code ran its fixed scene network in training mode, so its batch-norm statistics
  adapted to the privacy data. Cached logits cannot repeat that.
confidence: >-
  The authors' code gave every category the confidence of an image's first detection. privtune
  takes each category's highest, unless the dataset was fetched with the authors' node features.
svm: >-
  The paper's text fits the SVMs on the training and validation splits together. Its code, like
  privtune, uses the training split alone.
inverted: >-
  The published figures for IPD are far below chance, and probably have the two classes swapped.
swapped: >-
  The published figures for PrivacyAlert appear to have the two classes swapped.
