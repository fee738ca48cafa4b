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
pcnh: >-
  The original PCNH reads 204 object classes from an AlexNet that was retrained for them. Ours reads
  stored features, and the sizes of its layers and of its photos are our own.
concat: >-
  Our Concat has a linear SVM, and only the users' tags that are on two training images or more.
  Without ImageNet logits, its object tags are the dataset's entities.
dmfp: >-
  Our DMFP has a logistic regression on the stored features of each source. Its votes and its
  neighbourhoods are soft, and every source votes, however low its competence.
gmmf: >-
  The original GMMF fine-tunes two image networks and BERT. Ours has a logistic regression on the
  stored features of each source, with the tags as TF-IDF, and its gate reads their predictions.
