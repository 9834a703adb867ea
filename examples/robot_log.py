"""From roughly placed anchors and an unlabelled log to a smoothed track. The site is simulated."""

import numpy as np

import firstpath as fp

site = fp.simulate(rounds=1200, unsurveyed=True)  # two minutes; the anchors are about 0.5 m off per axis
x, y, z = site.rough_anchors.T
rough_anchors = {"anchor": site.anchor_ids, "x": x, "y": y, "z": z, "std_m": np.full(len(x), 0.5)}

anchors = fp.calibrate_anchors([site.anchor_ranges, site.log], rough_anchors, site.height_m)
print(anchors.report)

model = fp.fit(site.log, anchors=anchors, height=site.height_m)
print(model.report)

fixes = fp.Smoother(anchors, model, site.height_m).smooth(site.times_s, site.ranges, **site.diagnostics)

# Errors and radii both include the error of the frame, which the rough coordinates define.
errors_m = np.linalg.norm((fixes.position - site.path)[:, :2], axis=1)
print(f"RMSE {np.sqrt(np.mean(errors_m**2)):.2f} m; median radius95_m {np.median(fixes.radius95_m):.2f} m")
