"""What the example of collapsed prediction must print."""


def predictive_bands(figures):
    plain, floor, collapsed, calibrated = (
        figures[name] for name in ("Plain average", "Floor alone", "Collapsed", "Calibrated")
    )
    assert calibrated[0] < collapsed[0] < floor[0] < plain[0]
    assert plain[1] < 80 and calibrated[1] > 85
    assert figures["Collapsed digits"][0] < figures["Plain digits"][0] + 0.01
    assert figures["Collapsed digits"][1] > 85
