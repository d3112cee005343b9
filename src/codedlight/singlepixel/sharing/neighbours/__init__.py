"""Lets the frames along any one axis, of time or depth, inform each other.

1. ``process`` models how a specimen gets from one frame to the next: it moves, and it changes.
2. ``kalman`` gives every frame's best estimate under that model, from all the readings.
3. ``learning`` fits the model's motion and change to those readings, place by place, and repeats 2.
4. ``window`` turns each estimate into readings of the whole cycle, which any solver can take.

``live`` does the same from the past alone. All of it runs on the CPU, whatever the device.
"""
