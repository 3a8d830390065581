"""Random trees of bodies in MJCF, low above a floor."""

import math
from xml.etree.ElementTree import Element

from draws import Attributes, Draws, add

# These collide only with the floor.
ONLY_ON_PLANES = ("cylinder", "ellipsoid", "mesh")


class Bodies:
    """Fills a `<worldbody>`, and keeps the names for the elements that refer to them."""

    def __init__(self, draws: Draws, world: Element, radian: float) -> None:
        self.draws, self.radian = draws, radian
        self.bodies: list[str] = []
        self.moving: list[str] = []
        self.roots: list[str] = []
        self.joints: dict[str, Attributes] = {}
        self.geoms: dict[str, str] = {}
        self.sites: list[str] = []
        tilt = {"zaxis": [*draws.vector(0.2, 2), 1]} if draws.has("slope") else {}
        floor = {"size": [5, 5, 1], "conaffinity": 3, "contype": 3, **tilt, **self.surface()}
        add(world, "geom", name="floor", type="plane", **floor)
        self.add_site(world, [0, 0, 0.7])
        if draws.has("mocap"):
            mocap = add(world, "body", name="mocap", mocap=True, pos=[0.2, 0, 0.1])
            self.add_geom(mocap)
            self.bodies.append("mocap")
        for tree in range(draws.choice([1, 1, 2])):
            self.add_body(world, [0.25 * tree, 0, draws.uniform(0.15, 0.3)], draws.randint(0, 2))

    def scalar_joints(self) -> list[str]:
        return [name for name, it in self.joints.items() if it["type"] in ("hinge", "slide")]

    def orientation(self) -> Attributes:
        draws = self.draws
        ways = {
            "quat": draws.vector(1, 4),
            "axisangle": [*draws.vector(1), draws.uniform(-3, 3) * self.radian],
            "euler": draws.vector(3 * self.radian),
            "xyaxes": draws.vector(1, 6),
            "zaxis": draws.vector(1),
        }
        return dict([draws.choice(list(ways.items()))]) if draws.sometimes("turns", 0.8) else {}

    def framed(self, parent: Element) -> Element:
        if not self.draws.sometimes("frame"):
            return parent
        turn = self.draws.vector(0.2 * self.radian)
        return add(parent, "frame", pos=self.draws.vector(0.03), euler=turn)

    def add_body(self, parent: Element, pos: list[float], depth: int) -> None:
        draws, name, is_root = self.draws, f"body{len(self.bodies)}", parent.tag == "worldbody"
        extras = draws.some(gravcomp=draws.uniform(0, 1.2), childclass="outer")
        body = add(self.framed(parent), "body", name=name, pos=pos, **self.orientation(), **extras)
        self.bodies.append(name)
        self.moving.append(name)
        self.roots += [name] * is_root
        if is_root and draws.random() < 0.6:
            kinds = ["free"]
        elif not is_root and draws.sometimes("static_body"):
            kinds = []
        elif draws.sometimes("ball"):
            kinds = draws.choice([["ball"], ["slide", "ball"]])
        else:
            kinds = draws.choice([["hinge"], ["hinge"], ["slide"], ["slide", "hinge", "hinge"]])
        for kind in kinds:
            self.add_joint(body, kind)
        if draws.sometimes("inertial"):
            diagonal = {"diaginertia": draws.inertia_tensor()[:3], **self.orientation()}
            tensor = draws.choice([diagonal, {"fullinertia": draws.inertia_tensor()}])
            add(body, "inertial", pos=draws.vector(0.05), mass=draws.uniform(0.5, 3), **tensor)
        for _ in range(draws.choice([1, 1, 2])):
            self.add_geom(body)
        if draws.sometimes("visual_geom"):
            ghost = {"contype": 0, "conaffinity": 0, "group": draws.choice([0, 3])}
            add(body, "geom", size=0.05, pos=draws.vector(0.1), **ghost)
        self.add_site(body, draws.vector(0.08))
        if draws.sometimes("massless_body"):
            self.bodies.append(f"{name}_marker")
            marker = add(body, "body", name=self.bodies[-1], pos=draws.vector(0.05))
            self.add_site(marker, draws.vector(0.05))
        for _ in range(draws.choice([1, 1, 2]) if depth else 0):
            self.add_body(body, [*draws.vector(0.25, 2), draws.uniform(-0.1, 0.1)], depth - 1)

    def add_joint(self, body: Element, kind: str) -> None:
        draws, name = self.draws, f"joint{len(self.joints)}"
        joint: Attributes = {"type": kind}
        self.joints[name] = joint
        if kind == "free" and draws.random() < 0.7:
            add(body, "freejoint", name=name)
            return
        unit = 0.2 if kind == "slide" else self.radian
        joint |= draws.some(
            damping=draws.uniform(0, 1),
            armature=draws.uniform(0, 0.1),
            stiffness=draws.uniform(0, 5),
            frictionloss=draws.uniform(0, 0.5),
            springdamper=[draws.uniform(0.1, 0.5), draws.uniform(0.5, 2)],
            ref=draws.uniform(-0.1, 0.1) * unit,
            springref=draws.uniform(-0.5, 0.5) * unit,
            actuatorfrcrange=draws.interval(1),
        )
        joint |= {"axis": draws.choice([[0, 1, 0], draws.vector(1)]), **draws.softness("friction")}
        if body.find("joint") is not None:
            joint["axis"] = draws.vector(1)
        # On a body that only turns about its centre of mass, MuJoCo's constraints are perfectly
        # rigid, and its forces are rounding noise.
        is_pivot = kind != "slide" and body.get("name") in self.roots
        if is_pivot or draws.sometimes("joint_offset", 0.6):
            joint["pos"] = draws.vector(0.05)
        if kind != "free" and draws.sometimes("joint_limit", 0.7):
            low, high = draws.interval(0.5 * unit)
            joint |= {"range": [0 if kind == "ball" else low, high], **draws.softness("limit")}
            joint |= draws.some(margin=draws.uniform(0, 0.03))
        add(body, "joint", name=name, **joint)

    def surface(self) -> Attributes:
        draws = self.draws
        return draws.softness() | draws.some(
            condim=draws.choice([1, 3, 4, 6]),
            friction=[
                draws.uniform(0.1, 1.5),
                draws.uniform(0.001, 0.05),
                draws.uniform(0.001, 0.02),
            ],
            priority=draws.randint(0, 2),
            margin=draws.uniform(0, 0.02),
            gap=draws.uniform(0, 0.01),
        )

    def add_geom(self, body: Element) -> None:
        draws, name = self.draws, f"geom{len(self.geoms)}"
        shapes = ["sphere", "capsule", *(it for it in ("box", *ONLY_ON_PLANES) if draws.has(it))]
        self.geoms[name] = shape = draws.choice(shapes)
        geom = {"type": shape, "size": draws.between(0.04, 0.1, 3), **self.surface()}
        geom |= draws.some(mass=draws.uniform(0.5, 2), density=draws.uniform(500, 2000))
        geom |= draws.some(**{"class": "inner"})
        if shape in ONLY_ON_PLANES or draws.sometimes("contype"):
            geom |= {"contype": 0, "conaffinity": 2}
        if shape == "mesh" or (shape == "box" and draws.has("mesh") and draws.sometimes("fit")):
            geom["mesh"] = "rock"
        elif draws.sometimes("shellinertia", 0.15):
            geom |= {"shellinertia": True, "density": 30}
        if shape != "sphere" and "mesh" not in geom and draws.sometimes("fromto", 0.6):
            geom["fromto"] = draws.vector(0.12, 6)
        elif draws.random() < 0.7:
            geom |= {"pos": draws.vector(0.06), **self.orientation()}
        add(self.framed(body), "geom", name=name, **geom)

    def add_site(self, body: Element, pos: list[float]) -> None:
        self.sites.append(f"site{len(self.sites)}")
        shape = self.draws.choice(["sphere", "capsule", "ellipsoid", "cylinder", "box"])
        site = {"type": shape, "size": self.draws.between(0.05, 0.2, 3), **self.orientation()}
        add(self.framed(body), "site", name=self.sites[-1], pos=pos, **site)


def add_rock(draws: Draws, asset: Element) -> None:
    """A mesh about the origin, whose faces, if it has any, make it not quite convex."""
    ring = [(math.cos(k * math.tau / 5), math.sin(k * math.tau / 5), 0.0) for k in range(5)]
    corners = [*ring, (0.0, 0.0, 1.0), (0.0, 0.0, -1.0)]
    radii = draws.between(0.03, 0.15, len(corners))
    mesh: Attributes = {
        "vertex": [
            x * radius + 0.01 for at, radius in zip(corners, radii, strict=True) for x in at
        ],
        "inertia": draws.choice(["legacy", "exact", "convex"]),
    }
    if draws.random() < 0.7:
        mesh["face"] = [it for k in range(5) for it in (k, (k + 1) % 5, 5, (k + 1) % 5, k, 6)]
    mesh |= draws.some(scale=[1.2, -0.8, 1], refpos=draws.vector(0.03), refquat=draws.vector(1, 4))
    add(asset, "mesh", name="rock", **mesh)
