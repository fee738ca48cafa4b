title: "Table 9: classifiers on the scene"
design: [method]
measures: [precision, recall, f1, precision_negative, recall_negative, f1_negative, precision_overall, balanced_accuracy, accuracy]
extras: [parameters, table-8]
rows:
  - cells: [Image tags + SVM]
    where: {model: svm, input: image_tags}
    ipd: [69.53, 81.03, 74.84, 89.66, 82.25, 85.80, 79.60, 81.64, 81.84]
    privacyalert: [53.00, 74.67, 61.99, 90.19, 77.86, 83.57, 71.59, 76.26, 77.06]
    note: svm
  - cells: [Top-10 scene tags + SVM]
    where: {model: svm, input: scene_tags}
    ipd: [66.93, 76.43, 71.37, 87.32, 81.12, 84.10, 77.12, 78.78, 79.56]
    privacyalert: [45.26, 74.22, 56.23, 89.04, 69.99, 78.37, 67.15, 72.10, 71.05]
    note: svm
  - cells: [Scene logits + SVM]
    where: {model: svm, input: scenes}
    ipd: [72.74, 81.42, 76.84, 90.12, 84.74, 87.35, 81.43, 83.08, 83.64]
    privacyalert: [53.90, 79.78, 64.34, 91.95, 77.19, 83.93, 72.93, 78.48, 77.84]
    note: svm
  - cells: [ResNet50-FT]
    where: {model: resnet-ft}
    ipd: [69.93, 70.36, 70.14, 85.13, 84.87, 85.00, 77.53, 77.62, 80.03]
    privacyalert: [45.22, 70.44, 55.08, 87.85, 71.47, 78.82, 66.54, 70.96, 71.21]
  - cells: [S2P]
    where: {model: s2p, depth: 0}
    ipd: [75.83, 72.44, 74.10, 86.52, 88.45, 87.48, 81.18, 80.45, 83.12]
    privacyalert: [63.11, 63.11, 63.11, 87.67, 87.67, 87.67, 75.39, 75.39, 81.51]
    note: frozen
  - cells: [S2P with 1 hidden layer]
    where: {model: s2p, depth: 1}
    ipd: [75.27, 76.74, 75.99, 88.25, 87.39, 87.82, 81.76, 82.06, 83.84]
    privacyalert: [55.59, 71.78, 62.66, 89.55, 80.83, 84.97, 72.57, 76.30, 78.56]
    note: frozen
  - cells: [S2P with 2 hidden layers]
    where: {model: s2p, depth: 2}
    ipd: [71.30, 81.21, 75.93, 89.90, 83.66, 86.67, 80.60, 82.43, 82.84]
    privacyalert: [56.13, 72.22, 63.17, 89.73, 81.13, 85.21, 72.93, 76.68, 78.90]
    note: frozen
