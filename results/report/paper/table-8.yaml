title: "Table 8: multimodal models"
design: [method]
measures: [precision, recall, f1, precision_negative, recall_negative, f1_negative, precision_overall, balanced_accuracy, accuracy]
extras: [sources, published]
rows:
  - cells: [All private]
    where: {model: all-private}
    privacyalert: [25.00, 100.00, 40.00, 0.00, 0.00, 0.00, 12.50, 50.00, 25.00]
  - cells: [All public]
    where: {model: all-public}
    privacyalert: [0.00, 0.00, 0.00, 75.00, 100.00, 85.71, 37.50, 50.00, 75.00]
  - cells: [Random]
    where: {model: random}
    privacyalert: [74.27, 50.67, 60.24, 24.23, 47.33, 32.05, 49.25, 49.00, 49.83]
    note: swapped
  - cells: [PCNH]
    where: {model: pcnh}
    privacyalert: [70.60, 51.10, 59.30, 85.10, 92.90, 88.80, 77.85, 72.00, 83.17]
    note: pcnh
    quoted: true
  - cells: [Concat]
    where: {model: svm, input: concat}
    privacyalert: [62.60, 71.60, 66.80, 90.00, 85.80, 87.90, 76.30, 78.70, 82.22]
    note: concat
    quoted: true
  - cells: [DMFP]
    where: {model: dmfp}
    privacyalert: [66.60, 65.60, 66.10, 88.60, 89.00, 88.80, 77.60, 77.30, 83.17]
    note: dmfp
    quoted: true
  - cells: [P-VilBERT]
    not_built: the weights of its pretrained ViLBERT cannot be had
    privacyalert: [65.80, 69.70, 67.70, 89.70, 87.90, 88.80, 77.75, 78.80, 83.37]
    quoted: true
  - cells: [GMMF]
    where: {model: gmmf}
    privacyalert: [77.90, 72.20, 75.00, 91.00, 93.20, 92.10, 84.45, 82.70, 87.94]
    note: gmmf
    quoted: true
  - cells: [S2P]
    where: {model: s2p}
    privacyalert: [63.11, 63.11, 63.11, 87.67, 87.67, 87.67, 75.39, 75.39, 81.51]
    note: frozen
