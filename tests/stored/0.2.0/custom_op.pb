
7
xPlaceholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ
&
yStoredScalex*
T0*
by"ª