title: "Table 5: the models compared"
design: [method]
measures: [precision, recall, f1, precision_negative, recall_negative, f1_negative, precision_overall, balanced_accuracy, accuracy]
extras: [parameters, figures, table-8]
rows:
  - cells: [All private]
    where: {model: all-private}
    ipd: [33.33, 100.00, 50.00, 0.00, 0.00, 0.00, 16.67, 50.00, 33.33]
    privacyalert: [25.00, 100.00, 40.00, 0.00, 0.00, 0.00, 12.50, 50.00, 25.00]
  - cells: [All public]
    where: {model: all-public}
    ipd: [0.00, 0.00, 0.00, 66.67, 100.00, 80.00, 33.33, 50.00, 66.67]
    privacyalert: [0.00, 0.00, 0.00, 75.00, 100.00, 85.71, 37.50, 50.00, 75.00]
  - cells: [Random]
    where: {model: random}
    ipd: [33.68, 50.61, 40.44, 67.01, 50.17, 57.38, 50.35, 50.39, 50.32]
    privacyalert: [74.27, 50.67, 60.24, 24.23, 47.33, 32.05, 49.25, 49.00, 49.83]
    note: swapped
  - cells: [PCS2]
    where: {model: person-rule, max_people: null}
    ipd: [17.14, 30.12, 21.85, 43.77, 27.19, 33.54, 30.45, 28.66, 28.17]
    privacyalert: [39.61, 94.00, 55.73, 96.29, 52.08, 67.60, 67.95, 73.04, 62.58]
    note: inverted
  - cells: [PCS3]
    where: {model: person-rule, max_people: 2}
    ipd: [23.04, 44.49, 30.36, 48.07, 25.69, 33.49, 35.56, 35.09, 31.96]
    privacyalert: [42.66, 89.11, 57.70, 94.28, 59.96, 73.30, 68.47, 74.53, 67.26]
    note: inverted
  - cells: [MLP-I]
    where: {model: mlp-image}
    ipd: [46.98, 44.92, 45.93, 73.05, 74.65, 73.84, 60.02, 59.79, 64.74]
    privacyalert: [32.11, 31.11, 31.60, 77.21, 78.01, 77.61, 54.66, 54.56, 66.26]
  - cells: [MLP]
    where: {model: mlp}
    ipd: [59.29, 75.09, 66.26, 85.63, 74.22, 79.52, 72.46, 74.65, 74.51]
    privacyalert: [50.56, 70.67, 58.94, 88.69, 76.89, 82.37, 69.62, 73.78, 75.33]
  - cells: [GA-MLP]
    where: {model: ga-mlp}
    ipd: [59.04, 75.65, 66.32, 85.83, 73.76, 79.34, 72.44, 74.71, 74.39]
    privacyalert: [49.76, 68.89, 57.78, 88.06, 76.75, 82.02, 68.91, 72.82, 74.78]
  - cells: [GIP]
    where: {model: gip}
    ipd: [46.54, 63.06, 53.56, 77.55, 63.78, 69.99, 62.04, 63.42, 63.54]
    privacyalert: [42.68, 75.78, 54.60, 89.07, 65.97, 75.80, 65.87, 70.88, 68.43]
  - cells: [GPA]
    where: {model: gpa}
    ipd: [75.52, 74.18, 74.84, 87.20, 87.98, 87.59, 81.36, 81.08, 83.38]
    privacyalert: [63.25, 63.11, 63.18, 87.68, 87.74, 87.71, 75.46, 75.43, 81.57]
    note: frozen
  - cells: [S2P]
    where: {model: s2p}
    ipd: [75.83, 72.44, 74.10, 86.52, 88.45, 87.48, 81.18, 80.45, 83.12]
    privacyalert: [63.11, 63.11, 63.11, 87.67, 87.67, 87.67, 75.39, 75.39, 81.51]
    note: frozen
