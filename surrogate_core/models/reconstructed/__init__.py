"""The model of events after the shower: leptons, photons and massive jets in any number, without momentum balance."""
