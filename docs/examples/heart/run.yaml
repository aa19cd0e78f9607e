# Put the four processed.*.data files of UCI's Heart Disease data set beside this file.

topology:
  kind: ring
  nodes:
    cleveland: {data: processed.cleveland.data}
    budapest: {data: processed.hungarian.data}
    zurich: {data: processed.switzerland.data}
    long-beach: {data: processed.va.data}
problem: {name: l2-tuning}
data:
  name: table
  format: csv
  columns: [age, sex, pain, pressure, cholesterol, sugar, ecg, pulse, angina, depression, slope,
            vessels, thallium, disease]
  missing: ["?"]
  target: disease
  labels: {0: healthy, 1: sick, 2: sick, 3: sick, 4: sick}
algorithm: {name: dsgda-local}
