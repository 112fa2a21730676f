names: [snr, stoi, si_sdr]  # also estoi
stoi: torch
