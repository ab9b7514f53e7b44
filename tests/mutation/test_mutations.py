from tests.mutation.mutate import trials


def test_mutations_are_found_confirmed_and_repaired():
    results = list(trials(["hpc"], count=6, seed=1))

    assert sum(result.breaks for result in results) == 6
    assert any(result.fix != "none" for result in results)
    assert [result for result in results if result.complaints] == []
