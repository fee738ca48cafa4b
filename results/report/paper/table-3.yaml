title: "Table 3: design choices of GIP"
design: [object nodes, privacy nodes, node type, weight decay]
measures: [recall, balanced_accuracy, accuracy]
common: {model: gip}
extras: [parameters]
rows:
  - cells: [fine-tuned, fine-tuned, ●, ○]
    where: {object_features: finetuned, privacy_features: finetuned, node_type: true, weight_decay: 0}
    privacyalert: [47.33, 68.06, 78.40]
    ipd: [99.57, 50.47, 34.10]
  - cells: [fixed, fixed, ●, ○]
    where: {object_features: fixed, privacy_features: fixed, node_type: true, weight_decay: 0}
    privacyalert: [100.00, 50.26, 25.45]
    ipd: [100.00, 50.00, 33.33]
  - cells: [fixed, zero, ●, ○]
    where: {object_features: fixed, privacy_features: zero, node_type: true, weight_decay: 0}
    privacyalert: [75.78, 70.88, 68.43]
    ipd: [63.06, 63.42, 63.54]
  - cells: [fixed, zero, ○, ○]
    where: {object_features: fixed, privacy_features: zero, node_type: false, weight_decay: 0}
    privacyalert: [73.11, 67.68, 64.98]
    ipd: [35.46, 59.65, 67.71]
  - cells: [fine-tuned, fine-tuned, ●, ●]
    where: {object_features: finetuned, privacy_features: finetuned, node_type: true, weight_decay: 1.0e-6}
    privacyalert: [66.22, 70.96, 73.33]
    ipd: [56.90, 68.71, 72.64]
  - cells: [fixed, fixed, ●, ●]
    where: {object_features: fixed, privacy_features: fixed, node_type: true, weight_decay: 1.0e-6}
    privacyalert: [0.22, 49.63, 74.28]
    ipd: [38.37, 56.40, 62.41]
