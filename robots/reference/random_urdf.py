"""Random URDF robots, which hang from the world or fall on a box."""

from pathlib import Path
from xml.etree.ElementTree import Element

from draws import Draws, add
from random_mjcf import save

JOINT_TYPES = ("revolute", "continuous", "prismatic", "fixed", "planar", "spherical")


def write(draws: Draws, path: Path) -> None:
    robot = Element("robot", name="robot")
    if draws.has("unfused"):
        add(add(robot, "mujoco"), "compiler", fusestatic=False, discardvisual=False)
    ground = add(add(robot, "link", name="world"), "collision")
    add(ground, "origin", xyz=[0, 0, -0.7])
    add(add(ground, "geometry"), "box", size=[4, 4, 1])
    links, scalar_joints = ["world"], list[str]()
    for number in range(draws.randint(2, 5)):
        link, name = f"link{number}", f"joint{number}"
        add_link(draws, add(robot, "link", name=link))
        kind = draws.choice(JOINT_TYPES if number else ("floating", "revolute"))
        joint = add(robot, "joint", name=name, type=kind)
        add(joint, "parent", link=draws.choice(links[1:] or links))
        add(joint, "child", link=link)
        add(joint, "origin", xyz=draws.vector(0.2), rpy=draws.vector(3))
        add(joint, "axis", xyz=draws.vector(1))
        add(joint, "dynamics", **draws.some(damping=0.1, friction=0.05))
        if kind in ("revolute", "continuous", "prismatic", "planar"):
            lower, upper = draws.interval(0.3)
            add(joint, "limit", lower=lower, upper=upper, effort=10, velocity=1)
        if kind in ("revolute", "continuous", "prismatic"):
            if scalar_joints and draws.sometimes("mimic", 0.6):
                add(joint, "mimic", joint=draws.choice(scalar_joints), multiplier=-0.5, offset=0.02)
            scalar_joints.append(name)
        links.append(link)
    save(robot, path)


def add_link(draws: Draws, link: Element) -> None:
    if draws.random() < 0.7:
        inertial = add(link, "inertial")
        add(inertial, "origin", xyz=draws.vector(0.05), rpy=draws.vector(3))
        add(inertial, "mass", value=draws.uniform(0.5, 2))
        names = ("ixx", "iyy", "izz", "ixy", "ixz", "iyz")
        add(inertial, "inertia", **dict(zip(names, draws.inertia_tensor(), strict=True)))
    shapes: dict[str, dict[str, object]] = {
        "sphere": {"radius": 0.06},
        "capsule": {"radius": 0.04, "length": 0.15},
        "box": {"size": draws.between(0.08, 0.2, 3)},
    }
    for role in ("visual", "collision"):
        element = add(link, role)
        add(element, "origin", xyz=draws.vector(0.05), rpy=draws.vector(3))
        shape = draws.choice(list(shapes))
        add(add(element, "geometry"), shape, **shapes[shape])
