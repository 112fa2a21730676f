import pytest
import torch

from torch_rtf.acoustics.position_tables import read_table

EXPECTED = torch.tensor([[0.1, -0.025, 0], [0, 0.05, 0], [-0.075, 0, 0]])
SAME = {
    "plain.csv": "x,y,z\n0.1,-0.025,0\n0,0.05,0\n-0.075,0,0\n",
    "bare.csv": "0.1,-0.025\n0,0.05\n-0.075,0",
    "spaces.txt": "# x y z\n 0.1  -0.025 0 # front\n0\t0.05 0\n\n-7.5e-2 0 0\n",
    "german.CSV": "\ufeffsep=;\r\nTisch 2;;\r\n;;\r\nName;Y [cm];X "
    "[cm]\r\na;-2,5;10\r\n;;\r\nb;5;0\r\nc;0;\u22127,5\r\n",
    "quoted.csv": '"mic","x_mm","y_mm","gain"\n2,"0","50,0",1\n3,"-75","0",1\n1,"100","-25",1\n',
    "units.tsv": "Positions in cm\nposX\tposY\n10\t-2.5\n0\t5\n-7.5\t0\n",
    "unit row.csv": "x,y,\nmm,mm,\n100,-25,\n0,50,\n-75,0,\n",
    "named.csv": "left,0.1,-0.025,0\nmiddle,0,0.05,0\nright,-0.075,0,0\n",
    "indexed.txt": "1 0,1 -0,025 0\n2 0 0,05 0\n3 -0,075 0 0\n",
    "list.json": "[[0.1, -0.025, 0], [0, 0.05, 0], [-0.075, 0, 0]]",
    "columns.json": '{"x": [0.1, 0, -0.075], "y": [-0.025, 0.05, 0]}',
    "keyed.yaml": "unit: cm\npositions:\n- {x: 10, y: -2.5}\n- {y: 5, x: 0}\n- {x: -75e-1, y: 0}\n",
    "acoular.xml": '<MicArray><pos Name="1" x=" 0.1" y="-0.025" z="0"/><pos x="0" y="0.05" z="0"/>'
    '<pos x="-0.075" y="0" z="0"/></MicArray>',
}


@pytest.mark.parametrize("name", SAME)
def test_every_spelling_gives_the_same_positions(tmp_path, name):
    (tmp_path / name).write_text(SAME[name], "utf-8", newline="")
    assert torch.allclose(read_table(tmp_path / name).positions, EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row"),
        ("x,y\n0,0\n0.1,\n", "row 3 has ''"),
        ("x,y\n0.1,\n0,0\n", "row 2 lacks"),
        ("x,y\n0,0\n0.1,nan\n", "row 3 has 'nan'"),
        ("x,y,z\n#DIV/0!,0,0\n0.1,0,0\n", "row 2 has '#DIV/0!'"),
        ("x,y\n0,0\n#N/A,0.1\n", "row 3 has '#N/A'"),
        ("x,y\n0,1,0,2\n0,3,0,4\n", "more cells"),
        ("1,0.1,0\n2,0,0.1\n3,0.1,0.1\n", "unclear which columns"),
        ("azimuth,radius\n0,0.1\n90,0.1\n", "unclear which columns"),
        ("0,0.1,0.2,0.3\n0,0,0,0\n", "unclear which columns"),
        ("x (yd),y (yd)\n0,0\n", "unit"),
        ("x,y\n1e99,0\n", "out of range"),
    ],
)
def test_an_unclear_table_names_the_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=f"a.csv .*{message}"):
        read_table(tmp_path / "a.csv")


def test_the_public_geometries(data):
    for name, count in (
        ("acoular_array_64", 64),
        ("acoular_gfai_ring32", 32),
        ("acoular_minidsp_uma-16", 16),
    ):
        assert read_table(data / "formats" / f"{name}.xml").positions.unique(dim=0).shape == (
            count,
            3,
        )
    assert torch.allclose(
        read_table(data / "av163" / "mics.csv").positions.norm(dim=1), torch.tensor(0.1), atol=1e-3
    )
