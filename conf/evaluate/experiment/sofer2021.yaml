# @package _global_
experiment: sofer2021
snr: [-10, -6, -2, 2, 6, 10]  # for the papers: in dB
