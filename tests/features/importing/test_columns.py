from privtune.features.importing.tabular.columns import Columns


def test_fold_columns_are_found_by_their_number():
    header = ["image", "fold_10", "Fold 0", "fold1", "fold", "folder 2", "scaffold 3"]
    assert list(Columns().numbered_folds(header).items()) == [(0, 2), (1, 3), (10, 1)]
    assert Columns().positions(header, "fold") == [4]

    ignoring = Columns({"fold": "none"})
    assert ignoring.numbered_folds(header) == {}
    assert ignoring.positions(header, "fold") == []
