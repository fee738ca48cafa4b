title: "Table 4: design choices of GPA"
design: [prior graph, privacy nodes, reshape, flag]
measures: [recall, balanced_accuracy, accuracy]
common: {model: gpa}
extras: [parameters]
rows:
  - cells: [misplaced, trained S2P, ●, ●]
    where: {prior: misplaced, privacy_features: trained, reshape: true, flag: true}
    privacyalert: [51.56, 72.51, 82.96]
    ipd: [71.83, 80.71, 83.67]
    note: frozen
  - cells: [misplaced, pretrained S2P, ●, ●]
    where: {prior: misplaced, privacy_features: pretrained, reshape: true, flag: true}
    privacyalert: [0.00, 50.00, 74.94]
    ipd: [100.00, 50.00, 33.33]
    note: frozen
  - cells: [co-occurrence, pretrained S2P, ●, ●]
    where: {prior: cooccurrence, privacy_features: pretrained, reshape: true, flag: true}
    privacyalert: [0.00, 50.00, 74.94]
    ipd: [100.00, 50.00, 33.33]
    note: frozen
  - cells: [bipartite, pretrained S2P, ●, ●]
    where: {prior: bipartite, privacy_features: pretrained, reshape: true, flag: true}
    privacyalert: [61.56, 75.21, 82.02]
    ipd: [73.96, 81.08, 83.45]
    note: frozen
  - cells: [bipartite, pretrained S2P, ●, ○]
    where: {prior: bipartite, privacy_features: pretrained, reshape: true, flag: false}
    privacyalert: [63.11, 75.43, 81.57]
    ipd: [74.18, 81.08, 83.38]
    note: frozen
  - cells: [bipartite, pretrained S2P, ○, ○]
    where: {prior: bipartite, privacy_features: pretrained, reshape: false, flag: false}
    privacyalert: [27.78, 63.15, 80.79]
    ipd: [100.00, 50.00, 33.33]
    note: frozen
  - cells: [bipartite, trained S2P, ○, ○]
    where: {prior: bipartite, privacy_features: trained, reshape: false, flag: false}
    privacyalert: [57.33, 73.69, 81.85]
    ipd: [100.00, 50.00, 33.33]
    note: frozen
  - cells: [bipartite, random, ○, ○]
    where: {prior: bipartite, privacy_features: random, reshape: false, flag: false}
    privacyalert: [0.00, 50.00, 74.94]
    ipd: [100.00, 50.00, 33.33]
  - cells: [bipartite, zero, ○, ○]
    where: {prior: bipartite, privacy_features: zero, reshape: false, flag: false}
    privacyalert: [0.00, 50.00, 74.94]
    ipd: [100.00, 50.00, 33.33]
