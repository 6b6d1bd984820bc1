"""Constants and functions that several of the report's test modules share."""

from tests.helpers.synthetic_results import make_results

MARKUP_NAMES = ["<script>alert(1)</script>", "=1+1", "[red]a|b_%&$x$#{é}", "NA", "007", "```"]


def make_many_results(dataset_count, **options):
    errors = {
        f"customer_churn_in_the_northern_region_{n}": {"se": 20 + n % 3 * 4, "mse": 24, "ce": 29}
        for n in range(dataset_count)
    }
    return make_results(errors, guessed=True, **options)


def join_lines(lines):
    return " ".join(" ".join(lines).split())
