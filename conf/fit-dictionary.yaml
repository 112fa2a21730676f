defaults: [calibration, device, _self_]
density: cacg            # or watson, as in the paper
exact: true              # false takes the paper's formula for a Watson's concentration
signals: auto            # responses, recordings, or auto to tell them by their decay
centre: null             # the array's place among the positions, in metres, such as [4,3,1]
