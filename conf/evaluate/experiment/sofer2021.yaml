# @package _global_
experiment: sofer2021
