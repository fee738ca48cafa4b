title: "The supplement's models on counts and confidences"
design: [method]
measures: [precision, recall, f1, precision_negative, recall_negative, f1_negative, precision_overall, balanced_accuracy, accuracy]
extras: [parameters]
rows:
  - cells: [MLP]
    where: {model: mlp}
  - cells: [GA-MLP]
    where: {model: ga-mlp}
  - cells: [Hybrid GIP]
    where: {model: gip-hybrid}
  - cells: ["Hybrid GPA with the original's misplaced graph"]
    where: {model: gpa-hybrid, prior: misplaced}
  - cells: [Hybrid GPA with its graph corrected]
    where: {model: gpa-hybrid, prior: cooccurrence}
