<!-- A leg on a carriage that slides in a plane, as on a test stand. -->
<mujoco model="leg">
  <option timestep="0.004"/>
  <default>
    <geom type="capsule" contype="0" conaffinity="0" rgba="0.91 0.55 0.2 1"/>
    <joint axis="0 1 0" armature="0.02" damping="0.4" stiffness="20"/>
    <motor ctrlrange="-1 1" gear="20"/>
  </default>

  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1" friction="0.6"/>
    <body name="carriage" pos="0 0 0.62">
      <joint name="along" type="slide" axis="1 0 0" armature="0" damping="0" stiffness="0"/>
      <joint name="up" type="slide" axis="0 0 1" armature="0" damping="0" stiffness="0"/>
      <geom fromto="-0.1 0 0 0.1 0 0" size="0.08" mass="3" contype="1" friction="0.1"
            rgba="0.17 0.48 0.85 1"/>
      <body name="thigh">
        <joint name="hip" range="-45 45"/>
        <geom fromto="0 0 0 0.12 0 -0.25" size="0.04" mass="1.2"/>
        <body name="shin" pos="0.12 0 -0.25">
          <joint name="knee" range="-40 50"/>
          <geom fromto="0 0 0 -0.12 0 -0.25" size="0.03" mass="0.7" contype="1" friction="0.1"
                rgba="0.96 0.8 0.56 1"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor name="hip" joint="hip"/>
    <motor name="knee" joint="knee"/>
  </actuator>
</mujoco>
