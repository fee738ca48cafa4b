title: "Table 10: variants of the MLP"
design: [confidence, normalised, batch norm, weighted loss]
measures: [recall, balanced_accuracy, accuracy]
common: {model: mlp}
rows:
  - cells: [○, ○, ○, ○]
    where: {confidence: false, normalize: none, batch_norm: false, weighted_loss: false}
    ipd: [49.13, 68.44, 74.87]
    privacyalert: [63.56, 71.49, 75.45]
  - cells: [●, ○, ○, ○]
    where: {confidence: true, normalize: none, batch_norm: false, weighted_loss: false}
    ipd: [69.79, 75.04, 76.79]
    privacyalert: [59.11, 71.20, 77.23]
    note: confidence
  - cells: [○, ○, ●, ○]
    where: {confidence: false, normalize: none, batch_norm: true, weighted_loss: false}
    ipd: [48.83, 68.22, 74.68]
    privacyalert: [61.78, 70.78, 75.28]
  - cells: [●, ○, ●, ○]
    where: {confidence: true, normalize: none, batch_norm: true, weighted_loss: false}
    ipd: [69.44, 75.23, 77.16]
    privacyalert: [57.33, 70.87, 77.62]
    note: confidence
  - cells: [○, ○, ○, ●]
    where: {confidence: false, normalize: none, batch_norm: false, weighted_loss: true}
    ipd: [78.82, 74.78, 73.44]
    privacyalert: [85.78, 73.94, 68.04]
  - cells: [●, ○, ○, ●]
    where: {confidence: true, normalize: none, batch_norm: false, weighted_loss: true}
    ipd: [76.43, 75.49, 75.17]
    privacyalert: [80.22, 74.10, 71.05]
    note: confidence
  - cells: [○, ●, ○, ○]
    where: {confidence: false, normalize: zscore, batch_norm: false, weighted_loss: false}
    ipd: [75.09, 74.65, 74.51]
    privacyalert: [70.67, 73.78, 75.33]
  - cells: [●, ●, ○, ○]
    where: {confidence: true, normalize: zscore, batch_norm: false, weighted_loss: false}
    ipd: [72.01, 75.28, 76.37]
    privacyalert: [75.33, 74.96, 74.78]
    note: confidence
  - cells: [○, ●, ●, ○]
    where: {confidence: false, normalize: zscore, batch_norm: true, weighted_loss: false}
    ipd: [49.39, 68.36, 74.68]
    privacyalert: [62.67, 70.82, 74.89]
  - cells: [●, ●, ●, ○]
    where: {confidence: true, normalize: zscore, batch_norm: true, weighted_loss: false}
    ipd: [70.14, 74.90, 76.49]
    privacyalert: [58.44, 70.49, 76.50]
    note: confidence
  - cells: [○, ●, ○, ●]
    where: {confidence: false, normalize: zscore, batch_norm: false, weighted_loss: true}
    ipd: [78.04, 74.63, 73.50]
    privacyalert: [84.67, 74.54, 69.49]
  - cells: [●, ●, ○, ●]
    where: {confidence: true, normalize: zscore, batch_norm: false, weighted_loss: true}
    ipd: [73.09, 75.76, 76.65]
    privacyalert: [85.33, 75.47, 70.55]
    note: confidence
