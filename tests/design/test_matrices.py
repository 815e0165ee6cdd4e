"""Matrices that a formula names: how they are read, kept and saved."""

import numpy as np
import pandas as pd
import pytest

import credibly as cr
from credibly.design import Design
from credibly.design.matrices import read_matrix
from credibly.formula.matrices import Matrix


def test_a_table_keeps_its_labels_and_numbers_through_json():
    table = pd.DataFrame([[1, 0.25], [0, 2]], index=[3.0, 4.0], columns=["3", "4"])
    matrix = Matrix.from_dict(read_matrix("A", table).to_dict())
    assert matrix.rows == matrix.columns == ("3", "4")
    np.testing.assert_array_equal(matrix.values.toarray(), table)


def test_lists_of_neighbours_become_a_matrix():
    matrix = read_matrix("W", {"a": ["b"], "b": ["a", "c"], "d": []})
    assert matrix.rows == ("a", "b", "d", "c")
    expected = [[0, 1, 0, 0], [1, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0]]
    np.testing.assert_array_equal(matrix.values.toarray(), expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pd.DataFrame({"id": ["a"], "a": [1.0]}), "index_col=0"),
        (pd.DataFrame([[1, 0], [0, 1]], index=["a", "a"]), "more than once"),
        ([[1, np.nan]], "missing or infinite"),
        ({"a": "b"}, "lists each label's neighbours"),
    ],
)
def test_a_bad_matrix_is_refused(given, message):
    with pytest.raises(cr.ModelError, match=message):
        read_matrix("A", given)


def test_a_matrix_is_not_a_column():
    with pytest.raises(cr.ModelError, match="A is one of the matrices"):
        Design.learn("y ~ pmin(x, A)", {"y": [1.0], "x": [2.0]}, matrices={"A": [[1]]})
