title: "Table 8: multimodal models, as published"
design: [method]
measures: [precision, recall, f1, precision_negative, recall_negative, f1_negative, precision_overall, balanced_accuracy, accuracy]
rows:
  - cells: [PCNH]
    privacyalert: [70.60, 51.10, 59.30, 85.10, 92.90, 88.80, 77.85, 72.00, 83.17]
  - cells: [Concat]
    privacyalert: [62.60, 71.60, 66.80, 90.00, 85.80, 87.90, 76.30, 78.70, 82.22]
  - cells: [DMFP]
    privacyalert: [66.60, 65.60, 66.10, 88.60, 89.00, 88.80, 77.60, 77.30, 83.17]
  - cells: [P-VilBERT]
    privacyalert: [65.80, 69.70, 67.70, 89.70, 87.90, 88.80, 77.75, 78.80, 83.37]
  - cells: [GMMF]
    privacyalert: [77.90, 72.20, 75.00, 91.00, 93.20, 92.10, 84.45, 82.70, 87.94]
