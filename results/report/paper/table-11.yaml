title: "Table 11: variants of GA-MLP"
design: [confidence, normalised, transform, batch norm, weighted loss]
measures: [recall, balanced_accuracy, accuracy]
common: {model: ga-mlp}
rows:
  - cells: [○, ○, ○, ○, ○]
    where: {confidence: false, normalize: none, transform: false, batch_norm: false, weighted_loss: false}
    ipd: [28.60, 59.01, 69.14]
    privacyalert: [4.00, 51.11, 74.61]
  - cells: [○, ○, ●, ○, ○]
    where: {confidence: false, normalize: none, transform: true, batch_norm: false, weighted_loss: false}
    ipd: [28.60, 59.01, 69.14]
    privacyalert: [14.00, 53.36, 73.00]
  - cells: [●, ○, ○, ○, ○]
    where: {confidence: true, normalize: none, transform: false, batch_norm: false, weighted_loss: false}
    ipd: [47.79, 64.71, 70.36]
    privacyalert: [2.22, 50.52, 74.61]
    note: confidence
  - cells: [●, ○, ●, ○, ○]
    where: {confidence: true, normalize: none, transform: true, batch_norm: false, weighted_loss: false}
    ipd: [36.59, 62.22, 70.76]
    privacyalert: [4.00, 51.00, 74.44]
    note: confidence
  - cells: [○, ○, ○, ●, ○]
    where: {confidence: false, normalize: none, transform: false, batch_norm: true, weighted_loss: false}
    ipd: [75.65, 74.71, 74.39]
    privacyalert: [68.89, 72.82, 74.78]
  - cells: [●, ○, ○, ●, ○]
    where: {confidence: true, normalize: none, transform: false, batch_norm: true, weighted_loss: false}
    ipd: [70.83, 74.98, 76.36]
    privacyalert: [60.67, 71.27, 76.56]
    note: confidence
  - cells: [○, ○, ○, ○, ●]
    where: {confidence: false, normalize: none, transform: false, batch_norm: false, weighted_loss: true}
    ipd: [53.26, 62.28, 65.29]
    privacyalert: [96.67, 58.88, 40.03]
  - cells: [●, ○, ○, ○, ●]
    where: {confidence: true, normalize: none, transform: false, batch_norm: false, weighted_loss: true}
    ipd: [62.80, 66.57, 67.82]
    privacyalert: [86.00, 65.81, 55.73]
    note: confidence
  - cells: [○, ●, ○, ○, ○]
    where: {confidence: false, normalize: pooled, transform: false, batch_norm: false, weighted_loss: false}
    ipd: [0.00, 50.00, 66.67]
    privacyalert: [4.00, 51.11, 74.61]
  - cells: [○, ●, ●, ○, ○]
    where: {confidence: false, normalize: pooled, transform: true, batch_norm: false, weighted_loss: false}
    ipd: [34.85, 60.88, 69.56]
    privacyalert: [4.44, 51.18, 74.50]
  - cells: [●, ●, ○, ○, ○]
    where: {confidence: true, normalize: pooled, transform: false, batch_norm: false, weighted_loss: false}
    ipd: [38.50, 62.38, 70.34]
    privacyalert: [2.00, 50.41, 74.55]
    note: confidence
  - cells: [●, ●, ●, ○, ○]
    where: {confidence: true, normalize: pooled, transform: true, batch_norm: false, weighted_loss: false}
    ipd: [39.93, 62.52, 70.05]
    privacyalert: [4.00, 51.00, 74.44]
    note: confidence
  - cells: [○, ●, ○, ●, ○]
    where: {confidence: false, normalize: pooled, transform: false, batch_norm: true, weighted_loss: false}
    ipd: [0.00, 50.00, 66.67]
    privacyalert: [69.11, 72.93, 74.83]
  - cells: [●, ●, ○, ●, ○]
    where: {confidence: true, normalize: pooled, transform: false, batch_norm: true, weighted_loss: false}
    ipd: [68.14, 74.87, 77.11]
    privacyalert: [66.44, 72.60, 75.67]
    note: confidence
  - cells: [○, ●, ○, ○, ●]
    where: {confidence: false, normalize: pooled, transform: false, batch_norm: false, weighted_loss: true}
    ipd: [53.26, 62.28, 65.29]
    privacyalert: [96.67, 58.88, 40.03]
  - cells: [●, ●, ○, ○, ●]
    where: {confidence: true, normalize: pooled, transform: false, batch_norm: false, weighted_loss: true}
    ipd: [60.11, 66.50, 68.63]
    privacyalert: [78.89, 66.08, 59.69]
    note: confidence
