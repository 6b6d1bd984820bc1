"""The studies of the two source texts.

Silva, Marques de Sá and Alexandre: `published` (their Table 2), `agreement` (the gate), `claims`,
`replication`, `paper_report`, `curves` (their Figure 1) and `sensitivity`.
Gross: `cohort`, `survival`, `prognosis` and `prognosis_report`.
"""
