"""Scoring calls against truth. The subpackage `experiments` scores predicted tables instead."""
