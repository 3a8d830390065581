"""Random MJCF models, which between them use every supported feature."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, indent

from draws import Attributes, Draws, add
from random_bodies import ONLY_ON_PLANES, Bodies, add_rock

FLAGS = (
    "constraint",
    "equality",
    "frictionloss",
    "limit",
    "contact",
    "spring",
    "damper",
    "gravity",
    "clampctrl",
    "filterparent",
    "refsafe",
    "eulerdamp",
)
SITE_SENSORS = ("touch", "accelerometer", "velocimeter", "gyro", "force", "torque")
RELATIVE_FRAME_SENSORS = ("pos", "quat", "xaxis", "yaxis", "zaxis", "linvel", "angvel")


def write(draws: Draws, path: Path) -> None:
    root = Element("mujoco")
    radian = 1.0 if draws.has("radians") else math.degrees(1)
    add_settings(draws, root)
    add_defaults(draws, add(root, "default"))
    if draws.has("mesh"):
        add_rock(draws, add(root, "asset"))
    world = add(root, "worldbody")
    bodies = Bodies(draws, world, radian)
    add_contacts(draws, add(root, "contact"), bodies)
    tendons = add_tendons(draws, add(root, "tendon"), world, bodies)
    add_equalities(draws, add(root, "equality"), bodies, tendons)
    actuators = add_actuators(draws, add(root, "actuator"), bodies, tendons)
    if draws.has("sensors", 0.5):
        add_sensors(draws, add(root, "sensor"), bodies, tendons, actuators)
    if draws.has("keyframe"):
        add(add(root, "keyframe"), "key", qvel=draws.vector(1, 1))
    root[:] = [section for section in root if len(section) or section.attrib]
    if draws.has("include", 0.15):
        included = Element("mujocoinclude")
        included[:], root[:] = root[1:], root[:1]
        add(root, "include", file=f"{path.stem}_part.xml")
        save(included, path.with_stem(f"{path.stem}_part"))
    save(root, path)


def save(root: Element, path: Path) -> None:
    indent(root)
    ElementTree(root).write(path)


def add_settings(draws: Draws, root: Element) -> None:
    def chosen(chance: float, **attributes: object) -> Attributes:
        return {name: value for name, value in attributes.items() if draws.has(name, chance)}

    compiler = chosen(
        0.15,
        eulerseq="".join(draws.choices("xyzXYZ", k=3)),
        settotalmass=draws.uniform(3, 20),
        boundmass=1.0,
        boundinertia=0.005,
        inertiafromgeom=True,
        fusestatic=True,
        alignfree=True,
        fitaabb=True,
        inertiagrouprange=[0, 2],
    )
    if "inertiafromgeom" not in compiler:
        compiler |= chosen(0.15, discardvisual=True)
    add(root, "compiler", angle="radian" if draws.has("radians") else "degree", **compiler)
    option = chosen(
        0.2,
        impratio=draws.uniform(0.5, 10),
        gravity=[*draws.vector(2, 2), -8],
        fricmix=draws.choice(["geometric", "min"]),
        solmix="series",
        actuatorgroupdisable=2,
    )
    if draws.has("fluid", 0.2):
        option |= {"density": draws.uniform(0, 200), "viscosity": draws.uniform(0, 0.5)}
        option |= draws.some(wind=draws.vector(2))
    if draws.has("elliptic", 0.4):
        option["cone"] = "elliptic"
    if draws.has("implicitfast"):
        option["integrator"] = "implicitfast"
    elif draws.has("RK4", 0.2):
        option["integrator"] = "RK4"
    flags = {flag: "disable" for flag in FLAGS if draws.has(f"no_{flag}", 0.04)}
    if draws.has("override", 0.05):
        option |= {"o_margin": 0.01, "o_solref": [0.03, 0.8], "o_friction": [0.5, 0.6]}
        flags["override"] = "enable"
    add(add(root, "option", timestep=draws.choice([0.002, 0.004]), **option), "flag", **flags)


def add_defaults(draws: Draws, main: Element) -> None:
    outer = add(main, "default", **{"class": "outer"})
    inner = add(outer, "default", **{"class": "inner"})
    for default in (main, outer, inner):
        if draws.sometimes("defaults"):
            add(default, "joint", damping=draws.uniform(0, 0.3), armature=draws.uniform(0, 0.05))
            add(default, "geom", friction=draws.between(0.01, 1, draws.randint(1, 2)))
            tag, law = force_law(draws)
            add(default, tag, **law)


def add_contacts(draws: Draws, section: Element, bodies: Bodies) -> None:
    if draws.has("pair"):
        solids = [name for name, shape in bodies.geoms.items() if shape not in ONLY_ON_PLANES]
        pairs = [["floor", draws.choice(list(bodies.geoms))]]
        if len(solids) >= 2:
            pairs.append(draws.sample(solids, 2))
        for first, second in pairs:
            friction = draws.between(0.3, 1.2, 2) + draws.between(0.001, 0.03, 3)
            pair = {"condim": draws.choice([1, 3, 4, 6]), "friction": friction, **draws.softness()}
            pair |= draws.some(margin=draws.uniform(0, 0.02), solreffriction=[0.04, 1])
            add(section, "pair", geom1=first, geom2=second, **pair)
    if draws.has("exclude", 0.2):
        first, second = draws.sample(["world", *bodies.bodies], 2)
        add(section, "exclude", body1=first, body2=second)


def add_tendons(draws: Draws, section: Element, world: Element, bodies: Bodies) -> list[str]:
    def add_tendon(tag: str, length: float) -> Element:
        tendon = draws.softness("limit") | draws.softness("friction")
        tendon |= draws.some(stiffness=draws.uniform(0, 50), damping=draws.uniform(0, 2))
        tendon |= draws.some(frictionloss=draws.uniform(0, 1))
        tendon |= draws.some(springlength=draws.choice([[length], [0, length + 0.05]]))
        if draws.sometimes("tendon_limit", 0.7):
            tendon["range"] = [length + end for end in draws.interval(0.1)]
        return add(section, tag, name=f"tendon{len(section)}", **tendon)

    joints = bodies.scalar_joints()
    for _ in range(draws.randint(1, 2) if joints and draws.has("fixed_tendon") else 0):
        tendon = add_tendon("fixed", 0)
        for joint in draws.sample(joints, min(2, len(joints))):
            add(tendon, "joint", joint=joint, coef=draws.uniform(-1, 1))
    if draws.has("spatial_tendon"):
        tendon = add_tendon("spatial", 0.5)
        add(tendon, "site", site=bodies.sites[0])
        if draws.has("wrapping", 0.6):
            centre = [*draws.vector(0.04, 2), 0.52]
            obstacle = {"type": draws.choice(["sphere", "cylinder"]), "size": [0.07, 0.2]}
            ghost = {"contype": 0, "conaffinity": 0, "zaxis": [draws.uniform(-0.3, 0.3), 1, 0.1]}
            add(world, "geom", name="obstacle", pos=centre, **obstacle, **ghost)
            side = draws.choice([0.2, -0.2, 0.01])
            add(world, "site", name="side", pos=[centre[0] + side, *centre[1:]])
            add(tendon, "geom", geom="obstacle", **draws.choice([{}, {"sidesite": "side"}]))
        add(tendon, "site", site=bodies.sites[-1])
        if draws.has("pulley"):
            add(tendon, "pulley", divisor=2)
            for site in draws.sample(bodies.sites, 2):
                add(tendon, "site", site=site)
    return [tendon.attrib["name"] for tendon in section]


def add_equalities(draws: Draws, section: Element, bodies: Bodies, tendons: list[str]) -> None:
    for tag in ("connect", "weld"):
        if not draws.has(tag, 0.15):
            continue
        ends: Attributes = {"body1": bodies.moving[-1], "anchor": draws.vector(0.1)}
        if draws.sometimes("second_body", 0.8) and len(bodies.bodies) > 1:
            ends["body2"] = bodies.bodies[0]
        if tag == "weld":
            ends |= draws.some(relpose=[*draws.vector(0.1), 1, *draws.vector(0.2)])
        if draws.sometimes("equality_of_sites", 0.6):
            ends = {"site1": bodies.sites[-1], "site2": draws.choice(bodies.sites[:-1])}
        if tag == "weld":
            ends |= draws.some(torquescale=draws.uniform(0.1, 2))
        add(section, tag, **ends, **draws.softness(), **draws.some(active=False))
    for tag, names in (("joint", bodies.scalar_joints()), ("tendon", tendons)):
        if names and draws.has(f"{tag}_equality", 0.2):
            chosen = draws.sample(names, min(draws.randint(1, 2), len(names)))
            ends = {f"{tag}{k + 1}": name for k, name in enumerate(chosen)}
            polycoef = [draws.uniform(-0.03, 0.03), *draws.vector(1, 4)]
            add(section, tag, **ends, polycoef=polycoef, **draws.softness())


def force_law(draws: Draws) -> tuple[str, Attributes]:
    damping = draws.choice([{}, {"kv": draws.uniform(0, 0.5)}, {"dampratio": 0.3}])
    servo = {"kp": draws.uniform(1, 10), **damping}
    general = {
        "dyntype": draws.choice(["none", "integrator", "filter", "filterexact"]),
        "gaintype": draws.choice(["fixed", "affine"]),
        "biastype": draws.choice(["none", "affine"]),
        "dynprm": draws.uniform(0.02, 0.2),
        "gainprm": [draws.uniform(1, 3), *draws.vector(0.1, 2)],
        "biasprm": [draws.uniform(-1, 1), *draws.between(-0.5, 0, 2)],
        **draws.some(actearly=True),
    }
    laws: dict[str, Attributes] = {
        "position": servo | draws.some(timeconst=0.05),
        "velocity": {"kv": draws.uniform(0, 0.5)},
        "intvelocity": servo,
        "damper": {"kv": draws.uniform(0, 0.5), "ctrlrange": [0, 1]},
        "cylinder": {"timeconst": 0.1, "diameter": 1.2, "bias": [0.1, -0.2, -0.1]},
        "muscle": {"force": draws.choice([-1, 5]), "scale": 20},
        "general": general,
    }
    return draws.choice([("motor", {}), *(law for law in laws.items() if draws.has(law[0]))])


def add_actuators(draws: Draws, section: Element, bodies: Bodies, tendons: list[str]) -> list[str]:
    targets = [("joint", joint) for joint in bodies.joints] + [("tendon", it) for it in tendons]
    if draws.has("jointinparent", 0.2):
        targets += [("jointinparent", joint) for joint in bodies.joints]
    if draws.has("site_transmission", 0.2):
        targets += [("site", site) for site in bodies.sites[1:]]
    for kind, target in draws.choices(targets, k=draws.randint(0, 3)):
        tag, law = force_law(draws)
        actuator = {kind: target, **draws.some(**{"class": "inner"})}
        actuator |= draws.some(ctrlrange=draws.interval(1), forcerange=draws.interval(1))
        actuator |= {"gear": [draws.uniform(0.5, 2), *draws.vector(1, 5)]}
        if target in bodies.scalar_joints() and draws.sometimes("rotor", 0.2):
            actuator |= {"damping": 0.1, "armature": 0.02}
        if tag == "muscle":
            if kind == "site" or (kind != "tendon" and target not in bodies.scalar_joints()):
                continue
            actuator |= {"lengthrange": [-1.5, 2], **draws.some(tausmooth=0.3)}
        has_range = target in bodies.scalar_joints() and "range" in bodies.joints[target]
        if (
            (tag, kind) == ("position", "joint")
            and has_range
            and draws.sometimes("inheritrange", 0.6)
        ):
            actuator |= {"inheritrange": 0.8, "ctrlrange": [0, 0]}
        if tag in ("motor", "velocity") and draws.sometimes("actuatorgroupdisable", 0.2):
            actuator["group"] = 2
        if tag == "intvelocity" or law.get("dyntype", "none") != "none":
            actuator |= draws.some(actrange=draws.interval(0.1))
        add(section, tag, name=f"actuator{len(section)}", **actuator | law)
    return [actuator.attrib["name"] for actuator in section]


def add_sensors(
    draws: Draws, section: Element, bodies: Bodies, tendons: list[str], actuators: list[str]
) -> None:
    def frame(role: str) -> Attributes:
        objects = {"body": bodies.bodies, "xbody": bodies.bodies, "site": bodies.sites}
        kind, names = draws.choice(list(objects.items()))
        return {f"{role}type": kind, f"{role}name": draws.choice(names)}

    balls = [name for name, joint in bodies.joints.items() if joint["type"] == "ball"]
    sensors: list[tuple[str, Attributes]] = [("clock", {})]
    for kind, names, tags in (
        ("site", bodies.sites[1:], SITE_SENSORS),
        ("joint", bodies.scalar_joints(), ("jointpos", "jointvel", "jointactuatorfrc")),
        ("joint", balls, ("ballquat", "ballangvel")),
        ("tendon", tendons, ("tendonpos", "tendonvel")),
        ("actuator", actuators, ("actuatorpos", "actuatorvel", "actuatorfrc")),
        ("body", bodies.moving, ("subtreecom", "subtreelinvel", "subtreeangmom")),
    ):
        sensors += [(tag, {kind: draws.choice(names)}) for tag in tags if names]
    for quantity in RELATIVE_FRAME_SENSORS:
        sensors.append((f"frame{quantity}", frame("obj") | draws.choice([{}, frame("ref")])))
    sensors += [(tag, frame("obj")) for tag in ("framelinacc", "frameangacc")]
    for tag, sensor in draws.sample(sensors, 6):
        is_unit = tag.endswith(("quat", "axis"))
        add(section, tag, **sensor, **({} if is_unit else draws.some(cutoff=1.0)))
