"""A picture of who spoke when."""

from matplotlib.figure import Figure

from torch_rtf.diarization.segments import Segment, Speaker


def draw_timeline(segments: list[Segment], speakers: list[Speaker], seconds: float) -> Figure:
    """A row of bars for each speaker, over a recording of ``seconds``."""
    figure = Figure((10, 1.2 + 0.4 * max(1, len(speakers))), layout="constrained")
    axes, labels = figure.subplots(), []
    for row, (name, azimuth, _) in enumerate(speakers):
        spans = [(start, end - start) for start, end, speaker in segments if speaker == name]
        axes.broken_barh(spans, (row - 0.35, 0.7), color=f"C{row % 10}")
        labels.append(name[:40] if azimuth is None else f"{name[:40]} ({azimuth:.0f}°)")
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(xlim=(0, max(seconds, 0.1)), ylim=(max(1, len(labels)) - 0.4, -0.6), xlabel="seconds")
    axes.set_title("Who spoke when" if speakers else "No speaker was found", loc="left")
    return figure
