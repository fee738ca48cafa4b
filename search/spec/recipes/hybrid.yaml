# The supplement: GIP and GPA on counts and confidences, beside the MLP and GA-MLP.
name: hybrid
seeds: 5
table: hybrid
space:
  - {model: gip-hybrid}
  - {model: gpa-hybrid, prior: misplaced, confidence: false, flag: true}
  - {model: gpa-hybrid, prior: cooccurrence, confidence: true, flag: false}
  - {model: mlp, confidence: true}
  - {model: ga-mlp, confidence: true, transform: true}
