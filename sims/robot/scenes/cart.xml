<!-- A cart on a rail, from which two poles hang. Only the cart is driven. -->
<mujoco model="cart">
  <option timestep="0.01"/>
  <default>
    <geom type="capsule" contype="0" conaffinity="0"/>
    <joint axis="0 1 0" damping="0.005"/>
  </default>

  <worldbody>
    <geom name="rail" fromto="-1.2 0.08 1 1.2 0.08 1" size="0.015" rgba="0.44 0.52 0.61 1"/>
    <body name="cart" pos="0 0 1">
      <joint name="slide" type="slide" axis="1 0 0" range="-1.1 1.1" damping="0.1"/>
      <geom type="box" size="0.12 0.05 0.06" mass="1" rgba="0.17 0.48 0.85 1"/>
      <body name="upper" pos="0 -0.12 0">
        <joint name="shoulder"/>
        <geom fromto="0 0 0 0 0 -0.4" size="0.025" mass="0.2" rgba="0.91 0.55 0.2 1"/>
        <body name="lower" pos="0 0 -0.4">
          <joint name="elbow"/>
          <geom fromto="0 0 0 0 0 -0.4" size="0.025" mass="0.2" rgba="0.89 0.29 0.16 1"/>
          <site name="tip" pos="0 0 -0.4"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor name="push" joint="slide" gear="30" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
