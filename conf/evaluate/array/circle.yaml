geometry: libricss
reference_channel: 0
