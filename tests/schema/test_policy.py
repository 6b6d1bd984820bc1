"""The policy turns findings into actions, notes and questions."""

import numpy as np
import pytest

from eemrepro.io.table import Table
from eemrepro.schema import policy
from eemrepro.schema.dataset import DatasetSummary, QuestionError
from eemrepro.schema.findings import Finding
from eemrepro.schema.policy import RULES, Response, Rule

TABLE = Table.from_columns(["age", "ward", "{y}"], [np.zeros(4)] * 3)
SUMMARY = DatasetSummary(
    name="t", source="t.csv", fingerprint="", rows=4, features=2, target="{y}", classes={}
)
GROUP_CODES = np.array([0, 0, 1, 1])

POSSIBLE_ID = Finding("possible id", [0], options={"drop": "--drop age", "keep": "--keep age"})
MISSING_TARGETS = Finding("missing targets", [2], {"row_count": 1200})
AMBIGUOUS_LABEL = Finding("ambiguous label", [2], {"label": "NA", "row_count": 2})
REPEATED_KEY = Finding("repeated key", [1], group_codes=GROUP_CODES)


def get_questions(findings):
    with pytest.raises(QuestionError) as error_info:
        policy.raise_questions(TABLE, findings, SUMMARY)
    assert error_info.value.summary is SUMMARY
    return error_info.value.questions


def test_each_finding_gets_only_the_response_of_its_kind():
    findings = [
        Finding("free text", [1]),
        Finding("category codes", [2]),
        REPEATED_KEY,
        MISSING_TARGETS,
        POSSIBLE_ID,
    ]
    assert policy.get_exclusion_reasons(findings) == {1: "free text"}
    assert policy.get_categorical_indices(findings) == [2]
    assert [codes.tolist() for codes in policy.get_group_codes(findings)] == [[0, 0, 1, 1]]
    assert policy.format_messages(TABLE, findings, Response.GROUP) == ["rows with the same ward"]
    assert policy.format_messages(TABLE, findings, Response.NOTE) == [
        "Rows with no target, left out: 1,200."
    ]
    assert len(get_questions(findings)) == 1


def test_actions_and_notes_raise_no_question():
    for findings in [], [Finding("id", [0]), REPEATED_KEY, MISSING_TARGETS]:
        policy.raise_questions(TABLE, findings, SUMMARY)


def test_all_questions_are_raised_at_once_in_the_order_of_the_findings():
    first, second = get_questions([POSSIBLE_ID, MISSING_TARGETS, AMBIGUOUS_LABEL])
    assert first.startswith("Is age an id?")
    assert first.endswith("If so, add --drop age. If not, add --keep age.")
    assert second == "In the target {y}, is 'NA' (2 rows) a class?"


def test_a_hint_is_omitted_when_its_option_does_not_apply():
    options = {"group": "--group age or --group ward", "keep": "", "no_groups": "--group none"}
    [question] = get_questions([Finding("possible subject id", [0, 1], options=options)])
    assert question.startswith("Does age or ward name a subject")
    assert question.endswith("--group ward. --group none splits the rows freely.")


def test_an_ambiguous_target_supersedes_only_the_questions_about_its_labels():
    ambiguous_target = Finding("ambiguous target", [2], options={"target": "--target ward"})
    findings = [ambiguous_target, AMBIGUOUS_LABEL, MISSING_TARGETS, POSSIBLE_ID]
    questions = [question.partition("?")[0] for question in get_questions(findings)]
    assert questions == ["Which column is the target", "Is age an id"]
    assert len(policy.format_messages(TABLE, findings, Response.NOTE)) == 1


def test_a_later_exclusion_replaces_the_reason():
    findings = [Finding("free text", [1]), Finding("subject id", [1])]
    assert policy.get_exclusion_reasons(findings) == {1: "an id"}


def test_a_long_list_of_evidence_is_truncated():
    finding = Finding("singleton classes", [2], {"labels": list("abcdefg")})
    [note] = policy.format_messages(TABLE, [finding], Response.NOTE)
    assert note.endswith("a, b, c, d, e and 2 more.")


def test_a_new_kind_needs_only_a_rule(monkeypatch):
    rule = Rule(Response.ASK, "Is {value} in {columns} missing?", {"missing": "If so, add {}."})
    monkeypatch.setitem(RULES, "sentinel", rule)
    finding = Finding("sentinel", [0], {"value": -200}, {"missing": "--missing=-200"})
    assert get_questions([finding]) == ["Is -200 in age missing? If so, add --missing=-200."]


def test_every_question_offers_an_option_and_supersedes_known_kinds():
    for rule in RULES.values():
        assert rule.hints or rule.response is not Response.ASK
        assert set(rule.supersedes) <= RULES.keys()
