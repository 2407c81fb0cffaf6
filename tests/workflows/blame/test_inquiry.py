from benchmarks.blame_noise import simulate


def test_with_a_tenth_of_attempts_failing_it_proves_the_right_edit_and_no_other():
    sums = simulate(edits=16, guilty=1, noise=0.1, searches=200)
    assert sums["right"] >= 180 and sums["wrong"] <= 2


def test_one_edit_among_sixteen_is_cheap():
    sums = simulate(edits=16, guilty=1, noise=0, searches=50)
    assert sums["right"] == 50 and sums["variants"] <= 12 * 50 and sums["attempts"] <= 20 * 50
