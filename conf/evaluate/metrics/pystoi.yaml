names: [snr, stoi, si_sdr]
stoi: pystoi
