<!-- A small quadruped, with a hip that swings forwards and a knee on each leg. -->
<mujoco model="dog">
  <option timestep="0.01"/>
  <default>
    <geom type="capsule" contype="0" conaffinity="0" density="600" rgba="0.91 0.55 0.2 1"/>
    <joint axis="0 1 0" armature="0.05" damping="0.5" stiffness="15"/>
    <motor ctrlrange="-1 1" gear="15"/>
    <default class="thigh">
      <joint range="-60 60"/>
      <geom fromto="0 0 0 -0.08 0 -0.17" size="0.034"/>
    </default>
    <default class="shin">
      <joint range="-70 45"/>
      <geom fromto="0 0 0 0.08 0 -0.17" size="0.024" rgba="0.96 0.8 0.56 1"/>
    </default>
    <default class="paw">
      <geom type="sphere" pos="0.08 0 -0.17" size="0.032" contype="1" rgba="0.27 0.33 0.42 1"/>
    </default>
  </default>

  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1"/>
    <body name="trunk" pos="0 0 0.375">
      <freejoint name="root"/>
      <geom fromto="-0.2 0 0.02 0.2 0 0.02" size="0.09" density="400"/>
      <geom name="head" fromto="0.32 0 0.14 0.39 0 0.125" size="0.058" density="200"/>
      <geom name="nose" type="sphere" pos="0.445 0 0.125" size="0.02" rgba="0.27 0.33 0.42 1"/>
      <geom name="tail" fromto="-0.28 0 0.06 -0.39 0 0.17" size="0.016" rgba="0.96 0.8 0.56 1"/>
      <body name="front_left" pos="0.2 0.12 0" childclass="thigh">
        <joint name="front_left_hip"/>
        <geom/>
        <body pos="-0.08 0 -0.17" childclass="shin">
          <joint name="front_left_knee"/>
          <geom/>
          <geom class="paw"/>
        </body>
      </body>
      <body name="front_right" pos="0.2 -0.12 0" childclass="thigh">
        <joint name="front_right_hip"/>
        <geom/>
        <body pos="-0.08 0 -0.17" childclass="shin">
          <joint name="front_right_knee"/>
          <geom/>
          <geom class="paw"/>
        </body>
      </body>
      <body name="hind_left" pos="-0.2 0.12 0" childclass="thigh">
        <joint name="hind_left_hip"/>
        <geom/>
        <body pos="-0.08 0 -0.17" childclass="shin">
          <joint name="hind_left_knee"/>
          <geom/>
          <geom class="paw"/>
        </body>
      </body>
      <body name="hind_right" pos="-0.2 -0.12 0" childclass="thigh">
        <joint name="hind_right_hip"/>
        <geom/>
        <body pos="-0.08 0 -0.17" childclass="shin">
          <joint name="hind_right_knee"/>
          <geom/>
          <geom class="paw"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor joint="front_left_hip"/>
    <motor joint="front_left_knee"/>
    <motor joint="front_right_hip"/>
    <motor joint="front_right_knee"/>
    <motor joint="hind_left_hip"/>
    <motor joint="hind_left_knee"/>
    <motor joint="hind_right_hip"/>
    <motor joint="hind_right_knee"/>
  </actuator>
</mujoco>
