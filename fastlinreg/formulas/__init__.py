"""The mathematics of a fit, as emitters that every back end shares."""
