"""Turn a `Table` into a validated `Dataset`. docs/data.md describes the rules for users.

What a source declares is final, and the rest is inferred. Each detector returns `findings`,
`policy` turns them into actions, notes and questions, and `thresholds` holds every cutoff.

`preparation` runs the steps in this order:

    options             resolves the user's options to column indices
    target_selection    selects the target column
    target_inference    parses it as `class_labels` or as numbers, into a `target_column`
    feature_selection   selects the features, with:
        ids                 ids, row numbers and numeric dates
        columns             the type of each column, parsed by `cells` or as `dates`
        subjects            subject ids and category codes under any column name
    groups              rows that stay on one side of a split: repeated `ids` and `duplicates`
    summary_rows        totals and averages among the rows
    sentinels           numbers that may mean a missing value
    keys                the columns that identify the rows of a panel or a time series
    times               the time order, and serial dependence of the target
    leaks               features that determine the target

The result is a `dataset` with its `features`, and a `table_schema` that parses new rows.
"""
